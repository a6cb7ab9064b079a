from rebe_core.cli import main

main()
