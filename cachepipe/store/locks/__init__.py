"""Who is building or using an entry. No result depends on these."""
