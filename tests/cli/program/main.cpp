#include "cli/program/line.h"

int main(int argc, char** argv) { return line_main(argc, argv); }
