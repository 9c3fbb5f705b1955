"""Views of a posterior: tables, plots, reports and files. They depend on no model."""
