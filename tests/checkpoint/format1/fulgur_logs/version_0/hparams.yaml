optimizer: 0
