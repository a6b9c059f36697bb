# @a2a-js/sdk, as a client. FANFLOW_TEST_A2A_JS is the folder that holds its node_modules.

command -v npm >/dev/null || from_debian nodejs npm
export FANFLOW_TEST_A2A_JS="$TOOLS/a2a_js"
npm install --silent --no-package-lock --prefix "$FANFLOW_TEST_A2A_JS" @a2a-js/sdk@1
