"""What makes the tables in src/tfrecipes/tables. Run each as a module, from the checkout."""
