from mcplock.cli.main import main

main()
