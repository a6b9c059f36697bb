from fanflow.cli.main import main

main()
