"""How verbs run the solvers: the compiled programs, refits, threads and progress."""
