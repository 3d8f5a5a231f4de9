from lowerdeck.cli import main

main()
