/* C once let a function be called without a declaration. */
int caller(void) { return undeclared(); }
