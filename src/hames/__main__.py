from hames.ui.cli import main

main()
