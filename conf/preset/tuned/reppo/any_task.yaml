threads: 1
