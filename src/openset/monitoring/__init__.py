"""`drift`: have the inputs stopped looking like the examples that set the threshold?"""
