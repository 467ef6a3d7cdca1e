from benchmarks.pictures.agreement import main

main()
