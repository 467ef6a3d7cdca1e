from benchmarks.credit.agreement import main

main()
