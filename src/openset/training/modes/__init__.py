"""`--mode auto`: tries training the network, and stays frozen unless that clearly wins."""
