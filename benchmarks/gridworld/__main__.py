from benchmarks.gridworld.priors import main

main()
