from benchmarks.demonstrations.milestones import main

main()
