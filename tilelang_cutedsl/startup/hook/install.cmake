# The start-up hook goes beside the package, where Python looks for .pth files.
install(
  FILES "${CMAKE_CURRENT_LIST_DIR}/tilelang_cutedsl.pth" "${CMAKE_CURRENT_LIST_DIR}/_tilelang_cutedsl_hook.py"
  DESTINATION .
)
