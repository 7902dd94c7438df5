from cowfs.launch import main

main()
