"""A thin tool loop. It uses only what `lastspoke` exports, as a loop of your own would."""
