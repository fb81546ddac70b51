"""What a model and its data show before any search: likely values, terms, bumps and waves."""
