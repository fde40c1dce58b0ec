// The entry point of the BS's dashboard, which has only the shared sections.

import { startDashboard } from "./panel.js";

startDashboard();
