from benchmarks.agents.comparison import main

main()
