"use strict";
{% include "viewer_scripts.js" %}
{% for script in ("requests", "worklist", "draft", "tools", "review") %}
{% include script ~ ".js" %}

{% endfor %}
