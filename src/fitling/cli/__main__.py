from fitling.cli import main

main()
