"""What makes an operator one of the host's: its registration, and its fields as a call's attributes."""
