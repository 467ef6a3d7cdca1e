from benchmarks.speed.ratios import main

main()
