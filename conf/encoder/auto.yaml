# The preset's, or else nature or grid by a picture's size, and flat for vectors (default)
{}
