"""Language models behind one interface. An SDK is imported only when its model is made."""
