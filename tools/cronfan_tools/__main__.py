from cronfan_tools.cli import main

main()
