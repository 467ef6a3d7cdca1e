from benchmarks.gridworld.comparison import main

main()
