from topicbus.cli import main

main()
