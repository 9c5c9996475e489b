# Overrides of the Temporal server's dynamic settings go here.
{}
