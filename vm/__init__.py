"""Virtual metrology: estimate every wafer's measurement from tool sensors."""
