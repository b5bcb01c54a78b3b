"""Work that is not an item yet: rows of the inbox, changes, and the pages of a source."""
