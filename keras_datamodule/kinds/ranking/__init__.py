"""Learning to rank: queries with lists of documents."""
