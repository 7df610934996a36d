#pragma once

/// A user's main, which fits a line. The frozen config holds its flags, so they have to stay.
int line_main(int argc, const char* const* argv);
