"""softmax(score(Q K^T)) V in float32, as one kernel that never stores the scores of a whole head.

`wide` serves many queries, and `narrow` the few of a decoding step. Both read and write through views.
"""
