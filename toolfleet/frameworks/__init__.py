"""The fleet's tools in the shapes that agent frameworks take. Import the module for your framework."""
