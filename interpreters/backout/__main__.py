from backout.cli import console

console()
