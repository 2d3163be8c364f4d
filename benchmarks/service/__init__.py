"""The decision service under load and after a crash. All traffic stays on loopback."""
