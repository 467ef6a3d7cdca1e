from benchmarks.agents.late.command import main

main()
