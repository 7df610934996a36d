# Runs in the build folder when CTest ends, and says why fine_tune was skipped, if it was.
file(GLOB logs Testing/Temporary/LastTest.log.tmp*)
foreach(log IN LISTS logs)
  file(STRINGS ${log} reason REGEX "^ +Cannot download the weights")
  if(reason)
    string(STRIP "${reason}" reason)
    message("fine_tune was skipped, since it needs the Hugging Face hub once. ${reason}")
  endif()
endforeach()
