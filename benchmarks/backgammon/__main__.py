from benchmarks.backgammon.self_play import main

main()
