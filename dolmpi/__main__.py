from dolmpi.cli.main import main

main()
