def instruction_set_for(target): return None
def tune(*a): return None
