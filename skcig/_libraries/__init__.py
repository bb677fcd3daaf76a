"""All that is known of each library, imported when one of its models turns up."""
