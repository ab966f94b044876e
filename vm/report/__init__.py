"""Charts, pages and sentences, made from finished tables."""
