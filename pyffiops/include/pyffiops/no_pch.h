/* The builder includes this before each source. A compiler uses a precompiled header only for the
 * first #include, and then neither checks nor lists the headers that it was made from. */
