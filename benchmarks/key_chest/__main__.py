from benchmarks.key_chest.grid import main

main()
