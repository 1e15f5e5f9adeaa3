"""Users' own credentials: how they are got, stored and kept fresh."""
