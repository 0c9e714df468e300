# Your own data: set instructions.train, or instructions.hub.name.
defaults: [default]

generator: null
test_items: 200
