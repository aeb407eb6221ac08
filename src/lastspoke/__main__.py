from lastspoke.cli import main

main()
