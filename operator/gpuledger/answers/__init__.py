"""Questions about the ledger and the queue, answered as plain records. The command line and the web page print them."""
